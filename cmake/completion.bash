# shellcheck shell=bash
# Completes braid and braidrun. Every word comes from the program itself: from its --help, and from `braid list`.
# Where none fits, bash completes a file's name.

# _braid_section TITLE prints the first column of that section of the help on standard input.
_braid_section() {
  sed -n "/^$1:/,/^\$/s/^  \([^ ]\+\).*/\1/p"
}

_braid() {
  local program=${1/#\~/$HOME} word=$2 previous=$3
  local command=() help words=
  [[ $previous != = && ${COMP_WORDS[COMP_CWORD]} != = ]] || return 0 # the value in KEY=VALUE
  [[ $program == *braidrun ]] || ((COMP_CWORD == 1)) || command=("${COMP_WORDS[1]}")
  help=$("$program" "${command[@]}" --help 2>/dev/null) || return 0

  local flag="^  ([^ ]*,)?${previous}(,[^ ]*)? " choices='s/^[^{]*\{([^}]*)\}.*/\1/p'
  if [[ $word == -* ]]; then
    words=$(_braid_section Options <<<"$help" | sed 's/{[^}]*}//g')
  elif [[ $previous =~ ^-[-a-z_]+$ ]] && grep -qE -- "${flag}[^ ]" <<<"$help"; then # a flag that takes a value
    words=$(grep -E -- "$flag" <<<"$help" | sed -nE "$choices")
  elif ((${#command[@]} == 0)); then
    words=$(_braid_section Subcommands <<<"$help")
  elif ((COMP_CWORD > 2)); then
    if _braid_section Positionals <<<"$help" | grep -qx 'KEY=VALUE\|SETTINGS'; then
      words=$("$program" list keys | sed 's/ .*/=/')
    fi
  elif _braid_section Positionals <<<"$help" | grep -qx CONFIG; then
    words=$("$program" list configs)
  else
    words=$(sed -n '/^Positionals:/{n;p}' <<<"$help" | sed -nE "$choices")
  fi

  mapfile -t COMPREPLY < <(compgen -W "${words//,/ }" -- "$word")
  # A ready configuration or a key must not hide the files that start alike.
  if ((${#COMPREPLY[@]})) && [[ $words == *= || $help == *CONFIG* && $COMP_CWORD == 2 && $word != -* ]]; then
    mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen -f -- "$word")
  fi
  if [[ ${#COMPREPLY[@]} == 1 && ${COMPREPLY[0]} == *= ]]; then compopt -o nospace 2>/dev/null; fi
  return 0
}

complete -o default -F _braid braid braidrun
