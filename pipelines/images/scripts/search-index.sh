# Runs in the image of a distro's file index, under `bash -euo pipefail`. Prints the packages that
# every cell has, an empty line, and the lines of the index that hold a text listed in ./clues.

# Prints the lines of its input that hold a clue. To find none is no failure.
keep_lines_with_clues() {
  LC_ALL=C grep --text --ignore-case --fixed-strings --file=clues || [[ $? = 1 ]]
}

cat /pipelines-index/always-installed
echo
zcat /pipelines-index/contents.gz | keep_lines_with_clues
