# What is particular to the formats that hold pickles.
version: 1
extends: []

buckets:
  # What a pickled module holds outside its state_dict(): caches that start at zero, masks, tables.
  - {format: [pytorch, joblib, numpy], match: "**._attributes.**", bucket: buffer, tags: sentinel}

rules:
  unknown-call:
    reported: true
    severity: info
    summary: Loading the file in Python would call code that lens does not know.
    explanation: >
      A pickle rebuilds its objects by calling their classes and functions. These are neither known to only build data
      nor known to be unsafe, and lens cannot see what they do. torch.load refuses them under weights_only=True.
    false_alarms: Most are ordinary classes, such as a trainer's arguments or your own model.
    advice: If you do not know the author, read the list before you load the file.
