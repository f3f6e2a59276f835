"""Carries out a plan: schedules its runs, builds, checks and caches them.

The words that its modules share:

- A **cell** is one combination of the matrix's axes, and a **run** is one job in one cell.
- A **spec** is a run with every setting resolved: all that its result may depend on.
- A **site** is where a job's commands run: a container, or a set of nodes.
- A **workspace** is an engine's handle on one container, or on a folder of the host.
- The **tree** is a cell's sources, build folder and install, as the last build left them.
- The **observer** is a small program that tells which files a command opened.
- An **instrument** watches a job's programs as they run: a sanitizer, valgrind or gcov.
- A **claim** is what a cell's values promise of its build, such as the compiler or CUDA.
"""
