# Read as a shell starts: by zsh through ZDOTDIR, and by bash through BASH_ENV.
# A shell that an agent program starts for a command starts again here, under a second confinement.

# Succeeds if this shell is below the agent program, and not above it. The program must read what a command
# prints, so its child has neither its input nor its output. A launcher, such as `timeout`, passes one on.
laneway_is_below_program() {
    local child=$$ parent=$PPID name stat
    while [[ $parent != 0 && $parent != "$LANEWAY_SUPERVISOR" ]]; do
        IFS= read -r -d '' name < "/proc/$parent/cmdline"
        case ${name##*/} in
        sh | ash | bash | dash | fish | ksh | zsh) ;; # A shell may redirect, and is never the program.
        bwrap) ;;                                     # Its files cannot be seen from inside.
        *) laneway_shares 0 || laneway_shares 1 || return 0 ;;
        esac
        read -r stat < "/proc/$parent/stat" || return 0
        stat=${stat##*\) ? }
        child=$parent parent=${stat%% *}
    done
    return 1
}

laneway_shares() {
    [[ /proc/$child/fd/$1 -ef /proc/$parent/fd/$1 && ! /proc/$child/fd/$1 -ef /dev/null ]]
}

# A script file is no command of the model's. It may be a hook of the user's, which keeps a log in the state.
if [[ ${ZSH_EXECUTION_STRING+c}$- == *[cis]* ]] && laneway_is_below_program 2> /dev/null; then
    set --
    while IFS= read -r -d '' laneway_word; do set -- "$@" "$laneway_word"; done < "/proc/$$/cmdline"
    eval "$LANEWAY_SHELL_START"
fi
unset -f laneway_is_below_program laneway_shares

# Any other shell reads the user's own files, which may set what the program needs.
if [[ -n ${ZSH_VERSION-} ]]; then
    # zsh looks at ZDOTDIR for each file, so it points here again only at the first command.
    trap '[[ $ZSH_EVAL_CONTEXT != (cmdarg|toplevel):trap ]] || { trap - DEBUG; export ZDOTDIR='"${(q)ZDOTDIR}; }" DEBUG
    unset ZDOTDIR
    [[ -z ${LANEWAY_USERS_ZDOTDIR-} ]] || export ZDOTDIR=$LANEWAY_USERS_ZDOTDIR
    [[ ! -r ${ZDOTDIR-$HOME}/.zshenv ]] || . "${ZDOTDIR-$HOME}/.zshenv"
elif [[ -r ${LANEWAY_USERS_BASH_ENV-} ]]; then
    . "$LANEWAY_USERS_BASH_ENV"
fi
