# Runs the hook $0 with the change from the commit $1 to HEAD staged, in a checkout whose git is its own.
# $2 is the user's copy of the hook, for a checkout in which `setup` has not installed it. $3 has the message.
hook=$(git rev-parse --git-path "hooks/$0") || exit
[ -x "$hook" ] || hook=$2
[ -n "$hook" ] || exit 0
change=$(git rev-parse HEAD) && git reset --quiet --soft "$1" || exit
export GIT_EDITOR=:
if [ "$0" = commit-msg ]; then "$hook" "$3"; else "$hook"; fi || exit
git diff --cached --quiet "$change" -- && exit
echo "The hook passed, but staged edits of its own in:"
git --no-pager diff --cached --name-only "$change" --
exit 1
