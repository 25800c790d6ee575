# Runs the plan to its end. The command returns early, and with --wait it can return before the last merge.
set -e
bernstein run plan.yaml --cli generic --model stub --auto-approve
read -r spawner <.sdd/runtime/spawner.pid || test -n "$spawner"
while kill -0 "$spawner" 2>/dev/null; do
    sleep 0.1
done
