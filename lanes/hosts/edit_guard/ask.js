import { spawnSync } from "node:child_process";

/** Returns why check.py refuses an edit of `paths`, or the patch `command`. Returns "" if it does not. */
export function refusal(cwd, { paths, command }) {
  const input = JSON.stringify({ cwd, tool_input: { paths, command } });
  const ran = spawnSync("/bin/sh", ["-c", process.env.LANEWAY_EDIT_GUARD ?? ""], { input, encoding: "utf8" });
  return ran.status === 0 ? "" : ran.stderr || `Laneway could not check this edit: ${ran.error ?? ran.signal}`;
}
