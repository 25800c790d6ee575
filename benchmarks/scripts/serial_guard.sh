# Lands the branches that are named, one at a time. Each reruns its own check and those of all before it.
set -e
git switch --quiet --create batch main
landed=
for task; do
    git cherry-pick "$task"
    landed="$landed $task"
    for each in $landed; do
        sh "$BENCH/$each.check"
    done
done
