/** W3C trace context in headers. */

interface Span {
  end(): void;
}

/** What respool uses of `@opentelemetry/api`. */
export interface OpenTelemetry {
  context: { active(): unknown };
  propagation: {
    inject(context: never, carrier: object): void;
    extract(context: never, carrier: object): unknown;
  };
  trace: { getTracer(name: string): object };
}

interface Tracer {
  startActiveSpan<T>(name: string, options: object, parent: unknown, run: (span: Span) => T): T;
}

const CONSUMER_SPAN = 4;

export function currentHeaders(api: OpenTelemetry | undefined): Record<string, string> {
  const headers: Record<string, string> = {};
  api?.propagation.inject(api.context.active() as never, headers);
  // Baggage is left out: it would be stored with every message.
  return Object.fromEntries(Object.entries(headers).filter(([name]) => name.startsWith("trace")));
}

/** Runs a handler's call in a span that is a child of the producer's. */
export function handling(
  api: OpenTelemetry,
  attributes: { stream: string; group: string },
  headers: Record<string, string>,
  call: () => unknown,
): Promise<unknown> {
  const parent = api.propagation.extract(api.context.active() as never, headers);
  const tracer = api.trace.getTracer("respool") as Tracer;
  return tracer.startActiveSpan(
    "handle",
    { kind: CONSUMER_SPAN, attributes },
    parent,
    async (span) => {
      try {
        return await call();
      } finally {
        span.end();
      }
    },
  );
}
