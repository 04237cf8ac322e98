"""The optional semantic method: loops of paraphrases, which share no words.

It takes tens of milliseconds a step, so only `scan` and the guard use it, never the processor.
"""
