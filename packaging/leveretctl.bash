# Completion for leveretctl, from its own help.
# shellcheck shell=bash

_leveretctl() {
  local typed=${COMP_WORDS[COMP_CWORD]} program=${COMP_WORDS[0]} commands command word words
  commands=$("$program" help 2>/dev/null | awk '/^  [a-z]/ { print $1 }')
  for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
    [[ $command ]] || ! grep -qxFe "$word" <<<"$commands" || command=$word
  done

  if [[ $typed == -* ]]; then
    words=$("$program" help ${command:+"$command"} 2>/dev/null | grep -oe '--[a-z][a-z-]*')
  elif [[ ${COMP_WORDS[COMP_CWORD-1]} == --data-dir ]]; then
    words=
  elif [[ $command && $command != help ]]; then
    words=$("$program" help "$command" 2>/dev/null | sed -n 's/^\(Other c\|C\)olumns://p')
  else
    words=$commands
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$typed")
}

complete -o default -F _leveretctl leveretctl
