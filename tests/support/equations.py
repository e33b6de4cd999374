"""Eq. 1 to 13 written out plainly, over the whole video and with nothing thrown away."""

from types import SimpleNamespace

import numpy as np

from vllm_objectstream.memory.residuals import MARGIN


def unit_length(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def components(active, columns):
    left = set(active)
    while left:
        group = [min(left)]
        left.remove(group[0])
        for j in group:
            for k in sorted(left):
                if abs(j // columns - k // columns) + abs(j % columns - k % columns) == 1:
                    left.remove(k)
                    group.append(k)
        yield sorted(group)


def retained(video, columns, p):
    """The (unit, cell) pairs kept of `video`, `[units, tokens, width]`, under settings `p`."""
    s = [1 - unit_length(x) @ unit_length(unit_length(x).sum(0)) for x in video]  # Eq. 2, 3
    everyone, alive = [], []
    for t, x in enumerate(video):
        active = np.flatnonzero(s[t] >= np.quantile(s[t], p.saliency_quantile))  # Eq. 4
        before = [(o, o.mu) for o in sorted(alive, key=lambda o: o.id)]
        for c in components(active, columns):  # Eq. 5
            if len(c) < p.min_object_tokens:
                continue
            f = unit_length(s[t][c] @ x[c])  # Eq. 6
            o, mu = max(before, key=lambda pair: pair[1] @ f, default=(None, None))  # Eq. 7
            if o is not None and mu @ f >= p.match_threshold:
                o.mu, o.rho = unit_length(p.ema * o.mu + (1 - p.ema) * f), mu @ f  # Eq. 8
            else:
                o = SimpleNamespace(id=len(everyone), mu=f, rho=1, a=[], z=[], t=[], pool=[])
                everyone.append(o)
                alive.append(o)
            o.a.append(s[t][c].mean())
            o.z.append(f)
            o.t.append(t)
            o.pool += [(t, j) for j in c]
        alive.sort(key=lambda o: (o.t[-1], np.mean(o.a), o.rho, -o.id), reverse=True)  # Eq. 9
        del alive[p.max_objects :]

    def top(pool, k):
        return sorted(pool, key=lambda token: -s[token[0]][token[1]])[:k]

    first_recent = max(0, len(video) - p.recent_frames * p.recent_window)
    result = {(t, j) for t in range(first_recent, len(video)) for j in range(len(s[t]))}  # Eq. 13
    if p.object_memory:
        for o in alive:
            result.update(top([k for k in o.pool if k[0] < first_recent], p.object_tokens))  # 10
    if p.temporal_residuals:
        events = {}
        for o in everyone:
            delta = [1 - o.z[n] @ o.z[n - 1] for n in range(1, len(o.z))]  # Eq. 11
            for n, change in enumerate(delta, 1):
                if change > np.mean(delta[:n]) + np.std(delta[:n]) + MARGIN:
                    events[o.id, o.t[n]] = max(change, events.get((o.id, o.t[n]), 0))
        for i, t in sorted(events, key=events.get, reverse=True)[: p.max_events]:
            near = [k for k in everyone[i].pool if abs(k[0] - t) <= p.event_radius]
            result.update(top(near, p.event_tokens))  # Eq. 12
    return result  # Eq. 1
