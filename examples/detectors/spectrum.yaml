version: 1
rules:
  rank-collapse:
    summary: A matrix has collapsed onto a few directions
    match: {bucket: kernel}
    params: {share: 0.01}
    when: min(rows, cols) >= 128 && effective_rank < share * min(rows, cols)
    message: "its effective rank is {effective_rank} of {min(rows, cols)}"
    advice: Compare with an earlier save, and resume from one before the collapse with a lower learning rate.
