// Where the page starts.

import { data } from "./data.js";
import { SessionPage } from "./session.js";
import { SessionList } from "./sessions.js";
import { restoreTheme } from "./theme.js";

restoreTheme();
(data.list ? new SessionList(data.list) : new SessionPage()).open();
// Records the time of the first frame in milliseconds, for tests and benchmarks that drive the page.
requestAnimationFrame(() => setTimeout(() => (document.documentElement.dataset.ready = `${performance.now()}`)));
