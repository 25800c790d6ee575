# The least that git must do for the tasks that are named, one at a time: a worktree, a commit, a check and
# a fast-forward. It has no scopes, no clean checkout, no records and no way to resume.
set -e
git branch batch main
for task; do
    git worktree add --quiet -b "lane/$task" "$BENCH/$task" batch
    cd "$BENCH/$task"
    sh -c "echo done > $task.txt"
    git add --all
    git commit --quiet --message "$task"
    sh -c "test -f $task.txt"
    git update-ref refs/heads/batch HEAD HEAD^
done
