"""Running a command again: for a stack, or against another commit. Each works on any Site."""
