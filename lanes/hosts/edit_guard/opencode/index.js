// A plugin for OpenCode 2. Its permission rules go by a path's text, so a link would get past them.
import { refusal } from "../ask.js";

export default {
  id: "laneway",
  async setup({ permission, location }) {
    await permission.hook("evaluate", (request) => {
      const message = request.action === "edit" && refusal(location.directory, { paths: request.resources });
      if (message) Object.assign(request, { effect: "deny", message });
    });
  },
};
