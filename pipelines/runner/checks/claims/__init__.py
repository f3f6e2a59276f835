"""The proofs that a cell is what it claims: of its image before a build, of its objects after."""
