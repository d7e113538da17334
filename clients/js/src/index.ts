import { Api } from "./api.js";
import { failure, RestanteError } from "./errors.js";
import { coalesce, persist } from "./retry.js";
import { Tab } from "./tab.js";
import type { Client, InboxPage, Options, State } from "./types.js";

export type * from "./types.js";
export { RestanteError };

/** Follows the signed-in user's inbox until `close()`, through any number of reconnects. */
export function connect(options: Options): Client {
  check(options);
  const lifetime = new AbortController();
  const api = new Api(options, follow);
  let state: State = "connecting";
  let user: { inbox: string; ended: AbortController; inboxChanged(): void } | undefined;

  function setState(next: State): void {
    if (next === state || state === "closed") return;
    state = next;
    notify(options.onState, next);
  }

  function report(error: unknown): void {
    const known = error instanceof RestanteError;
    notify(
      options.onError ?? console.error,
      known ? error : failure("network", "The stream broke", error),
    );
  }

  function follow(inbox: string): void {
    if (inbox === user?.inbox || lifetime.signal.aborted) return;
    user?.ended.abort();
    const ended = new AbortController();
    const { signal } = ended;
    const inboxChanged = coalesce(async () => {
      if (!options.onInbox || signal.aborted) return;
      const refresh = async () => {
        const page = await api.json<InboxPage>("v1/inbox", { inbox });
        if (!signal.aborted) notify(options.onInbox, page);
      };
      await persist(refresh, signal, report);
    });
    user = { inbox, ended, inboxChanged };
    new Tab({ api, options, inbox, signal, report, setState, inboxChanged });
  }

  // Later, so that callbacks can use the returned client, and closing it at once sends nothing.
  queueMicrotask(() => {
    if (lifetime.signal.aborted) return;
    notify(options.onState, state);
    persist(() => api.login(), lifetime.signal, report);
  });

  return {
    get state() {
      return state;
    },
    list(query = {}) {
      const given = Object.entries(query).filter(([, value]) => value != null);
      const search = new URLSearchParams(given.map(([name, value]) => [name, String(value)]));
      return api.json(`v1/inbox?${search}`);
    },
    async markRead(which) {
      const body = Array.isArray(which) ? { event_ids: which } : which;
      const answer = await api.json<{ unread_count: number }>("v1/inbox/read", { body });
      user?.inboxChanged();
      return answer.unread_count;
    },
    async result({ data: { poll_id: poll, result_version: version } }) {
      if (typeof poll !== "string") throw new TypeError("result() takes a poll.closed event");
      return api.json(`v1/polls/${encodeURIComponent(poll)}/result?version=${version}`);
    },
    close() {
      lifetime.abort();
      user?.ended.abort();
      setState("closed");
    },
  };
}

/** Pages without TypeScript would otherwise meet these mistakes as endless retries. */
function check({ url, onEvent, idleTimeoutMs = 1 }: Options): void {
  if (url == null) throw new TypeError("connect() needs `url`, the address of the service");
  if (typeof onEvent !== "function") throw new TypeError("connect() needs an `onEvent` function");
  if (!(idleTimeoutMs > 0)) throw new TypeError("`idleTimeoutMs` must be a positive number");
}

/** A callback that throws shows in the console and does not stop the client. */
function notify<Value>(callback: ((value: Value) => void) | undefined, value: Value): void {
  try {
    callback?.(value);
  } catch (error) {
    reportError(error);
  }
}
