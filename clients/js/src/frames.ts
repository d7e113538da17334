import { createParser } from "eventsource-parser";
import type { Gap, InboxEvent } from "./types.js";

export type Frame =
  | { name: "event"; cursor: string; data: InboxEvent }
  | { name: "inbox.gap"; cursor: string; data: Gap & { seq: number } }
  | {
      name: "inbox.ready";
      cursor: string;
      data: { tenant: string; recipient: string; seq: number };
    }
  | { name: "inbox.close"; cursor: undefined; data: { reason: string } }
  | { name: "inbox.read" | "inbox.ping"; cursor: undefined };

const KNOWN = /^(event|inbox\.(gap|ready|close|read|ping))$/;

interface Listener {
  onBytes(): void;
  onFrame(frame: Frame): void;
  onRetry(ms: number): void;
}

/** Reads a stream to its end. A frame that the end cuts short is never passed on. */
export async function readFrames(response: Response, listener: Listener): Promise<void> {
  const parser = createParser({
    onRetry: listener.onRetry,
    onEvent({ event: name = "event", id: cursor, data }) {
      if (KNOWN.test(name)) listener.onFrame({ name, cursor, data: JSON.parse(data) } as Frame);
    },
  });
  await response.body?.pipeThrough(new TextDecoderStream()).pipeTo(
    new WritableStream({
      write(text) {
        listener.onBytes();
        parser.feed(text);
      },
    }),
  );
}
