import type { IncomingMessage } from "node:http";
import { setImmediate as nextRound } from "node:timers/promises";
import { Refusal, type Caller } from "../caller.js";
import { Body } from "./body.js";
import { Groups } from "./groups.js";
import { Room } from "./room.js";
import { Turns } from "./turns.js";
import { weightOf, worstWeightOf } from "./weight.js";

const mebibyte = 1024 * 1024;

/**
 * The API server writes a byte as up to six, as for "<". The old object has etcd's 1.5 MiB at most. A patch can add a
 * request's 3 MiB to that and copy 3 MiB more, and the user's name and groups come from 1 MiB of headers. That makes 60.
 */
const largestReviewBytes = 64 * mebibyte;
/** Node reads this much from a socket at a time, so leaving less unread would save nothing. */
const smallBytes = 64 * 1024;
/** While others wait for its room, a sender must deliver so much in each period. */
const pace = { bytes: 512 * 1024, periodMs: 2000 };
/** A promise that never settles must not keep its room for ever. */
const unfinishedMs = 30_000;

/**
 * Decides when each review is read and when it starts, so that memory does not follow the load. A large review needs
 * room to be read. Every review then needs room to run, of which small ones have their own, and a turn on the thread.
 */
export class Intake {
  readonly turns = new Turns();
  readonly #groups = new Groups();
  readonly #memoryBytes: number;
  readonly #rooms: Record<"arriving" | "arrivingConversions" | "large" | "small", Room>;

  constructor(memoryBytes: number) {
    const room = (sixteenths: number, mostWaiting: number): Room =>
      new Room((memoryBytes * sixteenths) / 16, mostWaiting);
    this.#memoryBytes = memoryBytes;
    this.#rooms = {
      arriving: room(2, 400),
      // A conversion needs no secret path, so a stranger who sends slowly must not stand in the way of reviews.
      arrivingConversions: room(1, 100),
      large: room(6, Infinity),
      small: room(7, 1000),
    };
  }

  get waiting(): number {
    return Object.values(this.#rooms).reduce((sum, room) => sum + room.waiting, this.turns.waiting);
  }

  /** Calls `answer` with the body, or rejects with a `Refusal` or a `CallerGoneError`. */
  async admit(request: IncomingMessage, caller: Caller, answer: Answer): Promise<string> {
    const body = new Body(request);
    // A conversion holds a whole list, which has no limit of its own.
    const mostBytes = Math.max(largestReviewBytes, caller.route === "convert" ? this.#memoryBytes / 2 : 0);
    if (body.announced !== undefined && body.announced > mostBytes) throw tooLarge(mostBytes);
    // Nothing is reserved on the strength of headers alone.
    if (!(await body.read(smallBytes))) return this.#admitLarge(body, mostBytes, caller, answer);

    const room = this.#rooms.small;
    const weight = room.isMostlyFree ? worstWeightOf(body.size) : weightOf(body.bytes);
    const entering = room.take(weight, caller);
    if (entering) await entering;
    try {
      if (!entering) await this.#groups.join(caller);
      const turn = entering ? this.turns.wait(caller) : this.turns.take(caller);
      if (turn) await turn;
      const text = await answer(body.takeText());
      await this.#groups.judged;
      return text;
    } finally {
      room.give(weight);
    }
  }

  async #admitLarge(body: Body, mostBytes: number, caller: Caller, answer: Answer): Promise<string> {
    const { large } = this.#rooms;
    const arriving = caller.route === "convert" ? this.#rooms.arrivingConversions : this.#rooms.arriving;
    const reserved = body.announced ?? mostBytes;
    let weight: number;
    await arriving.take(reserved, caller);
    try {
      if (!(await readAtPace(body, mostBytes, caller, arriving))) throw tooLarge(mostBytes);
      weight = weightOf(body.bytes);
      if (caller.route === "convert" && weight > 2 * this.#memoryBytes) throw tooHeavy(weight, this.#memoryBytes);
      await large.take(weight, caller);
    } catch (error) {
      body.discard();
      throw error;
    } finally {
      arriving.give(reserved);
    }
    try {
      // If the caller left while the body was unread, the socket says so only in the round after its last bytes.
      await nextRound();
      await this.turns.wait(caller);
      return await answer(body.takeText());
    } finally {
      giveWhenFinished(large, weight, caller.unfinished);
    }
  }
}

type Answer = (body: string) => string | Promise<string>;

async function readAtPace(body: Body, mostBytes: number, caller: Caller, room: Room): Promise<boolean> {
  let [size, idleMs] = [body.size, performance.nodeTiming.idleTime];
  const timer = setInterval(() => {
    const isSlow = body.size - size < pace.bytes;
    // A thread that was too busy to read cannot blame the sender.
    const hadTime = performance.nodeTiming.idleTime - idleMs > pace.periodMs / 10;
    [size, idleMs] = [body.size, performance.nodeTiming.idleTime];
    if (isSlow && ((hadTime && room.waiting > 0) || performance.now() > caller.waitsUntil)) {
      body.fail?.(new Refusal(408, "The body arrives too slowly"));
    }
  }, pace.periodMs);
  try {
    body.allocate();
    return await body.read(mostBytes);
  } finally {
    clearInterval(timer);
  }
}

/**
 * A handler that runs on after its review was answered still holds the object. Small reviews give their room back
 * regardless, since one hung rule would otherwise shut out every other.
 */
function giveWhenFinished(room: Room, weight: number, unfinished: Promise<unknown>[] | undefined): void {
  if (!unfinished) return room.give(weight);
  void new Promise<void>(resolve => {
    const timer = setTimeout(resolve, unfinishedMs).unref();
    void Promise.allSettled(unfinished).then(() => resolve(clearTimeout(timer)));
  }).then(() => room.give(weight));
}

const inMiB = (bytes: number): string => `${Math.ceil(bytes / mebibyte)} MiB`;

function tooLarge(mostBytes: number): Refusal {
  return new Refusal(413, `The body is larger than ${mostBytes} bytes (${inMiB(mostBytes)})`);
}

function tooHeavy(weight: number, memoryBytes: number): Refusal {
  const need = `Converting these objects at once takes about ${inMiB(weight)}`;
  return new Refusal(
    413,
    `${need}, over twice the ${inMiB(memoryBytes)} for reviews. List them in pages, or raise that`,
  );
}
