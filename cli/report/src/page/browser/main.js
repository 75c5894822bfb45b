// Where the page starts.

import { data, isFromList, report } from "./data.js";
import { SessionPage } from "./session.js";
import { SessionList } from "./sessions.js";
import { restoreTheme, themeButton } from "./theme.js";

restoreTheme();
if (report && !isFromList) {
  document.title = "Report · Rollbook";
  report.querySelector(".top")?.append(themeButton());
} else {
  report?.remove();
  (data.list ? new SessionList(data.list) : new SessionPage()).open();
}
// Records the time of the first frame in milliseconds, for tests and benchmarks that drive the page.
requestAnimationFrame(() => setTimeout(() => (document.documentElement.dataset.ready = `${performance.now()}`)));
