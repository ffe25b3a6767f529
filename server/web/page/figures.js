// A reply's `stats`. One that was continued took several requests, or parts.
//
// `cached`, `read`, `toRead` and `source` are the last part's, and `earlier` has those of the others.
// `written` counts the whole reply, and is only a lower bound while `atLeast` is set.

/** Returns a function that takes each chunk of one request. `prompt` names what precedes the reply. */
export function counter(reply, prompt) {
  const before = reply.stats;
  const hadText = Boolean(reply.content || reply.reasoning);
  const began = performance.now();
  let stats, writtenBefore, unsureBefore;

  function beginPart(total) {
    const { cached, read, toRead, source, earlier = [], firstTokenMs, session } = before;
    // A part that is cut short is never told its count, but it lengthens the next part's prompt.
    const measured = before.prompt === prompt && before.start <= total;
    writtenBefore = !hadText ? 0 : measured ? total - before.start : (before.written ?? 0);
    unsureBefore = hadText && !measured && (before.atLeast ?? before.written === undefined);
    reply.stats = stats = {
      earlier: read === undefined ? earlier : [...earlier, { cached, read, toRead, source }],
      prompt: unsureBefore ? undefined : prompt,
      start: total - writtenBefore,
      written: writtenBefore,
      atLeast: true,
      firstTokenMs,
      session,
    };
  }

  return ({ prompt_progress: progress, timings, ...chunk }, hasText) => {
    if (!stats && (progress || timings || hasText)) beginPart(progress?.total);
    if (progress) {
      const { cache: cached, processed, total } = progress;
      Object.assign(stats, { cached, read: Math.max(0, processed - cached), toRead: total - cached });
    }
    if (hasText) {
      stats.firstTokenMs ??= performance.now() - began;
      stats.written += 1;
    }
    if (timings) {
      Object.assign(stats, chunk.cache, {
        cached: timings.cache_n,
        read: timings.prompt_n,
        toRead: timings.prompt_n,
        written: writtenBefore + timings.predicted_n,
        atLeast: unsureBefore,
        speed: timings.predicted_per_second,
        dropped: chunk.dropped_messages,
        warnings: chunk.warnings,
      });
    }
  };
}
