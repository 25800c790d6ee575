// An extension for Pi.
import { homedir } from "node:os";
import { fileURLToPath } from "node:url";
import { refusal } from "./ask.js";

export default (pi) =>
  pi.on("tool_call", ({ toolName, input }, { cwd }) => {
    if (!["write", "edit"].includes(toolName) || typeof input.path !== "string") return;
    // Pi's tools take a path in each of these forms.
    const path = input.path.replace(/^@/, "").replace(/^~(?=\/)/, homedir);
    const reason = refusal(cwd, { paths: [path.startsWith("file://") ? fileURLToPath(path) : path] });
    if (reason) return { block: true, reason };
  });
