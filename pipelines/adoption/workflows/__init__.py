"""Turns a project's own GitHub workflows into the cells and the jobs of a matrix.yaml.

Nothing here parses their shell, or evaluates their expressions. They are played, by `act`, in a
container in which each build tool only records how it was called.

    reading     which workflows and jobs there are
    rewriting   a workflow as it can be played
    playing     the container, which gives a Play for each combination of each job's matrix
    builds      what a play has built and tested, with `toolchains`, `options` and `commands`
    factoring   from those builds to axes, overrides and rows
    importing   all of it in order, and what became of each old job
    leftovers   the workflow that keeps the jobs which no cell covers
"""
