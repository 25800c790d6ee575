# For each task that is named: run the agent until the suite passes, then commit.
set -e
git switch --quiet --create batch
for task; do
    sh "$BENCH/agent" "$task"
    until make test; do
        sh "$BENCH/agent" "$task"
    done
    git add --all
    git commit --quiet --message "$task"
done
