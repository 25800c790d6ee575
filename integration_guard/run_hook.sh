# Runs the hooks of the event $0 with the change from the commit $1 to HEAD staged, in a checkout whose git
# is its own. $2 is the user's folder of hooks, for those that `setup` has not installed. $3 has the message.
base=$1 users=$2
if [ "$0" = commit-msg ]; then set -- "$3"; else set --; fi

script_for() {
    for file in "$(git rev-parse --git-path "hooks/$1")" "$users/$1"; do
        [ -x "$file" ] && printf '%s\n' "$file" && return
    done
}
# From git 2.54 on, a hook can be a command in the configuration. An older git has no `hook list`.
is_configured() { git -c core.hooksPath=/dev/null hook list "$1" 2>/dev/null | grep -Eqv 'disabled[[:blank:]]'; }
is_there() { script_for "$1" >/dev/null || is_configured "$1"; }
cannot_run() { echo "$1 is installed neither by \`setup\` nor in your checkout." && exit 127; }

[ ! -f ".husky/$0" ] || script_for "$0" >/dev/null || cannot_run "husky's hook .husky/$0"
is_there pre-commit || is_there commit-msg || cannot_run "A pre-commit or commit-msg hook"
change=$(git rev-parse HEAD) && git reset --quiet --soft "$base" || exit
export GIT_EDITOR=:
if is_configured "$0"; then git -c core.hooksPath=/dev/null hook run "$0" -- "$@" || exit; fi
if hook=$(script_for "$0"); then "$hook" "$@" || exit; fi
git diff --cached --quiet "$change" -- && exit
echo "The hook passed, but staged edits of its own in:"
git --no-pager diff --cached --name-only "$change" --
exit 1
