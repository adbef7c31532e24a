"""From the user's files to batches: `sources` finds the rows, `json_rows` parses them, `formats`
checks them, `tokenizing` marks what counts, and `dataset` holds and orders them."""
