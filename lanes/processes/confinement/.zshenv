# Read as a shell starts: by zsh through ZDOTDIR, and by bash through BASH_ENV.
# A shell that an agent program starts for a command starts again here, under a second confinement.
# One that runs a script file does not, since that script may be what starts the program.
case ${ZSH_EXECUTION_STRING+c}$- in
*[cis]*)
    set --
    while IFS= read -r -d '' laneway_word; do set -- "$@" "$laneway_word"; done < "/proc/$$/cmdline"
    eval "$LANEWAY_SHELL_START"
    ;;
esac
