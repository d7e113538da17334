import { useEffect, useRef, useState } from "react";
import { type Client, connect, type InboxPage, type State } from "restante-client";

interface Props {
  url: string;
  /** Keep this function the same between renders: a new one reconnects. */
  token: () => Promise<string>;
}

/** Give it `key={user.id}`, so that a change of user starts afresh. */
export function Inbox({ url, token }: Props) {
  const client = useRef<Client>(null);
  const [state, setState] = useState<State>("connecting");
  const [inbox, setInbox] = useState<InboxPage>();
  const [notice, setNotice] = useState("");

  useEffect(() => {
    const opened = connect({
      url,
      token,
      onEvent: (event) => setNotice(`New: ${event.data?.title ?? event.type}`),
      onInbox: setInbox,
      onState: setState,
    });
    client.current = opened;
    return () => opened.close();
  }, [url, token]);

  const markRead = (which: string[] | { through: string }) => {
    client.current?.markRead(which).catch((error) => setNotice(error.message));
  };

  if (!inbox) return <p>Loading…</p>;
  return (
    <section>
      <h2>{inbox.unread_count} unread</h2>
      <p role="status">{state === "open" ? notice : "Reconnecting…"}</p>
      <button type="button" onClick={() => markRead({ through: inbox.cursor })}>
        Mark all read
      </button>
      <ul>
        {inbox.items.map((item) => (
          <li key={item.id}>
            <span>{String(item.data?.title ?? item.type)}</span>
            {!item.read_at && (
              <button type="button" onClick={() => markRead([item.id])}>
                Mark read
              </button>
            )}
          </li>
        ))}
      </ul>
    </section>
  );
}
