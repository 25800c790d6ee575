# Bernstein's agent, which must commit and report each task in its prompt. $agent does the work.
set -e
printf '%s\n' "$@" | sed -n 's/^### Task [0-9]*: Write \(t[0-9]*\) (id=\(.*\))$/\1 \2/p' |
    while read -r task id; do
        test -f "$task.txt" && continue # The prompt names each task twice.
        sh "$agent" "$task"
        git add "$task.txt" tests
        git commit --quiet --message "$task"
        bernstein task complete "$id" --summary "Wrote $task."
    done
