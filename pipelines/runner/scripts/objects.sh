# Writes what the build's objects say of themselves to out/elf, for objects.py. Part of build.sh.

describe_binaries() {
  local object
  find src build -type f -newer state/configured \
    \( -name '*.o' -o -name '*.so' -o -name '*.so.*' -o -perm -u+x \) -print0 >out/binaries
  # readelf names its files only when given several.
  { xargs -0 -r readelf -W -d -s -p .comment state/canary <out/binaries 2>/dev/null || true; } |
    { grep -aE '^File: | FILE |__gnu_lto_slim|\(NEEDED\)|^ *\[ *[0-9a-f]+\]  ' || true; } >out/elf
  while IFS= read -rd '' object; do
    [[ $object == *.o ]] && IFS= read -rn 2 magic <"$object" && [[ $magic == BC ]] || continue
    printf 'File: %s\nbitcode: %s\n' "$object" \
      "$(grep -aoE -m 1 'clang version [0-9]+\.[0-9]+\.[0-9]' "$object" | head -n 1)"
  done <out/binaries >>out/elf
}
