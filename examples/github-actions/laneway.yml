# Runs a Laneway batch, and opens or updates its pull request. Run it again to carry on.
#
# Copy it to .github/workflows/, and set these in the repository's settings:
#   the variable LANEWAY_URL, a git URL of Laneway's source, best pinned: https://HOST/PATH.git@COMMIT
#   the secret ANTHROPIC_API_KEY
#   under Actions, General: allow GitHub Actions to create pull requests
# The plan, and a laneway.toml with host = "claude-code", must be committed.
# On GitHub Enterprise Server, also change the lines that name it.
name: Laneway
run-name: Laneway ${{ inputs.slug }}

on:
  workflow_dispatch:
    inputs:
      slug:
        description: The plan, docs/initiatives/SLUG.toml
        required: true
      digest:
        description: Its digest, from `laneway plan SLUG`
        required: true
      action:
        description: What to do before the run
        type: choice
        options: [carry-on, feedback, sync, retry, approve, skip, revise, drop, forget-saved-state]
        default: carry-on
      task:
        description: The task to retry, approve, skip, revise or drop
        default: ""
      note:
        description: For retry and revise, what to tell its agent
        default: ""
      allow_failed_sweep:
        description: Push even though the final sweep has failed
        type: boolean
        default: false
      max_time:
        description: Seconds after which the batch stops, to carry on in the next run
        default: "19800" # Five and a half hours, which leaves time to push within the job's six.

permissions:
  contents: write
  pull-requests: write
  actions: read # The last job's state, and the logs of failed jobs.
  checks: read
  statuses: read

concurrency:
  group: laneway-${{ inputs.slug }}
  # Otherwise a new run cancels the one that waits, and its decision is lost.
  queue: max # Enterprise Server: delete this line if yours rejects it.

jobs:
  batch:
    runs-on: ubuntu-latest # Enterprise Server: a Linux runner of your own, with gh, jq and npm.
    timeout-minutes: 360
    defaults:
      run:
        shell: bash
    # Inputs reach the scripts only as variables, so that none can be taken for code.
    env:
      SLUG: ${{ inputs.slug }}
      ACTION: ${{ inputs.action }}
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0 # With every branch: the batch is resumed from its own.
          persist-credentials: false # Agents and checks get no token to push with.

      - uses: astral-sh/setup-uv@v7

      # Add steps here for any other tool that your `setup` and your checks need.
      - name: Install Laneway and the agent
        env:
          LANEWAY_URL: ${{ vars.LANEWAY_URL }}
        run: |
          uv tool install "git+${LANEWAY_URL:?Set the repository variable LANEWAY_URL.}"
          npm install --global @anthropic-ai/claude-code

      - name: Restore what the last job left
        env:
          GH_TOKEN: ${{ github.token }}
          GH_ENTERPRISE_TOKEN: ${{ github.token }}
        run: |
          [ "$ACTION" != forget-saved-state ] || exit 0
          export GH_HOST="${GITHUB_SERVER_URL#*://}"
          # The state holds commands and approvals. A fork's pull request can upload an artifact of any name.
          last=$(gh api --method GET --paginate "repos/$GITHUB_REPOSITORY/actions/artifacts" \
            --raw-field "name=laneway-state-$SLUG" --jq '.artifacts[] | select(.expired | not)
              | select(.workflow_run.head_repository_id == .workflow_run.repository_id)
              | "\(.created_at) \(.workflow_run.id)"' | sort | tail -n 1)
          [ -n "$last" ] || exit 0
          gh run download "${last#* }" --name "laneway-state-$SLUG" --dir "$RUNNER_TEMP/last"
          laneway state restore -- "$SLUG" "$RUNNER_TEMP/last/state.zip"

      - name: Record the decision
        env:
          TASK: ${{ inputs.task }}
          NOTE: ${{ inputs.note }}
          GH_TOKEN: ${{ github.token }}
          GH_ENTERPRISE_TOKEN: ${{ github.token }}
        run: |
          case "$ACTION" in
            feedback) laneway pr --feedback --yes -- "$SLUG" ;;
            sync) laneway sync -- "$SLUG" ;;
            retry | revise) laneway "$ACTION" --note="$NOTE" -- "$SLUG" "$TASK" ;;
            approve | skip | drop) laneway "$ACTION" -- "$SLUG" "$TASK" ;;
          esac

      - name: Run the batch
        env:
          DIGEST: ${{ inputs.digest }}
          MAX_TIME: ${{ inputs.max_time }}
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
        run: |
          mkdir -p "$RUNNER_TEMP/results"
          status=0
          laneway run --json --approve-digest="$DIGEST" --max-time="$MAX_TIME" -- "$SLUG" \
            >"$RUNNER_TEMP/results/report.json" || status=$?
          if [ "$status" = 4 ]; then
            echo "::warning::The batch is not finished. Run this workflow again to carry on."
            exit 0
          fi
          exit "$status"

      - name: Push, and open or update the pull request
        if: always()
        env:
          # With this token, the push does not start your CI. docs/ci.md says what does.
          GH_TOKEN: ${{ github.token }}
          GH_ENTERPRISE_TOKEN: ${{ github.token }}
          GIT_CONFIG_COUNT: "1"
          GIT_CONFIG_VALUE_0: "!gh auth git-credential"
          ALLOW_FAILED_SWEEP: ${{ inputs.allow_failed_sweep }}
        run: |
          export GIT_CONFIG_KEY_0="credential.$GITHUB_SERVER_URL.helper" # No other host gets the token.
          [ -e ".git/laneway/$SLUG/journal.sqlite" ] || exit 0
          laneway stop -- "$SLUG" || true # After a cancellation it may still be running.
          flags=(--json)
          [ "$ALLOW_FAILED_SWEEP" != true ] || flags+=(--allow-failed-sweep)
          status=0
          laneway pr "${flags[@]}" -- "$SLUG" >"$RUNNER_TEMP/pr.json" || status=$?
          jq -r '.url // empty' "$RUNNER_TEMP/pr.json"
          if [ "$status" = 2 ]; then
            echo "::warning::Nothing was pushed. This step's log says why."
            exit 0
          elif [ "$(jq -r .reason "$RUNNER_TEMP/pr.json")" = final_check_failed ]; then
            echo "::error::The final sweep failed, so nothing was pushed. The next job has the work." \
              "Revise or drop the task that this step's log names, or set allow_failed_sweep."
          fi
          exit "$status"

      # After the push, so that the next job knows what this one pushed.
      - name: Save the state
        if: always()
        run: |
          [ -e ".git/laneway/$SLUG/journal.sqlite" ] || exit 0
          laneway state save -- "$SLUG" "$RUNNER_TEMP/state.zip"

      - uses: actions/upload-artifact@v6 # Enterprise Server: v3.2.2
        if: always()
        with:
          name: laneway-state-${{ inputs.slug }}
          path: ${{ runner.temp }}/state.zip
          if-no-files-found: ignore
          overwrite: true # For a job that is run again.

      - name: Write the reports, and gather the logs
        if: always()
        run: |
          [ -e ".git/laneway/$SLUG/journal.sqlite" ] || exit 0
          results="$RUNNER_TEMP/results"
          mkdir -p "$results/logs"
          (cd ".git/laneway/$SLUG" && find . -name '*.log' -exec cp --parents -t "$results/logs" {} +)
          laneway report --format html -o "$results/report.html" -- "$SLUG"
          laneway report --format junit -o "$results/junit.xml" -- "$SLUG"

      - uses: actions/upload-artifact@v6 # Enterprise Server: v3.2.2
        if: always()
        with:
          name: laneway-${{ github.run_number }}.${{ github.run_attempt }}
          path: ${{ runner.temp }}/results
