"""The site that is several nodes: containers, SSH hosts, or an allocation of Slurm's."""
