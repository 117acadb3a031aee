"""From the bytes of a response to chunks: event framing, and one dialect a file. No I/O."""
