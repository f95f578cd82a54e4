# Damage that is proven while a checkpoint is read. These rules apply whatever a config extends.
# `reported: true` marks a rule that a plugin or the host raises, so that a config gives only its severity and its texts.
version: 1
extends: [lens:pickles]
rules:
  empty-file:
    reported: true
    means_loss: true
    summary: The file has no bytes.
    explanation: A save or a download created the file and failed before it wrote anything, often on a full disk.
    advice: Check the free space, then save or download the file again.

  not-a-checkpoint:
    reported: true
    means_loss: true
    summary: Something else lies under the checkpoint's name.
    explanation: >
      The file is a Git LFS pointer, a web page, an error text or all zeros. A clone without LFS, a login or quota page
      and a download that reserved its space and never filled it all leave such files.
    advice: Download the file again, and compare its size with the source's.

  no-tensors:
    reported: true
    summary: The checkpoint holds no model.
    explanation: >
      The file is well formed, but what was saved was empty. A filter on parameter names that matches nothing does
      this, as does saving from a rank that holds no weights. A save with optimizer or RNG state but no model counts too.
    false_alarms: A file of settings that is named alone, and that no trainer writes.
    advice: Check what the training code passes to the save call, and that this is the file with the weights.

  truncated:
    reported: true
    means_loss: true
    summary: The file ends early.
    explanation: >
      A download or a copy was cut, or the writer was killed or ran out of space. The finding lists the tensors that
      are lost, and the others are still analyzed.
    advice: Download or copy the file again. If the save itself was cut, go back to the previous checkpoint.

  malformed:
    reported: true
    means_loss: true
    summary: The file breaks the rules of its format.
    explanation: >
      The format's own reader would refuse it: headers contradict each other or the data, compressed data is
      corrupt, or an index names a path outside its folder.
    advice: Get a fresh copy. If that has the same fault, the program that wrote it is to blame; save or convert it again.

  missing-shard:
    reported: true
    means_loss: true
    summary: A file that the index, the metadata or the number of ranks implies is absent.
    explanation: A download or a copy skipped the file, or one rank of a distributed save never wrote its own.
    advice: Fetch or copy the file. If it was never written, go back to the previous checkpoint.

  missing-tensor:
    reported: true
    summary: A tensor, or a part of one, is promised but not stored.
    explanation: >
      The index, the checkpoint's config, its other layers or a glob under `require` promises it, and no file holds it.
      The files come from different saves, one shard overwrote another, or a rank left out its part. In HDF5 and Orbax,
      chunks of the weight were never written, and loaders read a fill value.
    advice: Fetch the config, the index and every shard from one and the same save. If they are, save the model again.

  unlisted-tensor:
    reported: true
    severity: warning
    summary: A shard holds a tensor that its index omits.
    explanation: Loaders that follow the index do not see the tensor, and may leave that weight at its random start.
    false_alarms: Tensors that were dropped from the index on purpose.
    advice: Rebuild the index from the shards, or check that the model does not need these tensors.

  competing-weights:
    reported: true
    severity: warning
    summary: A folder holds two sets of weights that are not copies of one model.
    explanation: >
      A loader takes one of them by its name, and that is the one that was checked. Saving into a used folder leaves
      this: an old model.safetensors wins over new shards, so the new weights have no effect. The first values of up to
      64 tensors are compared, to within rounding. An index whose shards are gone counts too.
    false_alarms: Two models that were given a loader's names on purpose, to be chosen by an option.
    advice: Delete the files of the older save, or save into an empty folder.

  unexpected-tensor:
    reported: true
    summary: The checkpoint holds a tensor that its manifest or seal does not.
    explanation: A tensor was added or renamed since the manifest or the seal was written, or that is another checkpoint's.
    advice: Check that the manifest belongs to this checkpoint. If the change was meant, save a new manifest.

  unfinished-save:
    reported: true
    summary: There is data, but not the file that completes a save.
    explanation: >
      Writers put the metadata, the index or trainer_state.json down last, so its absence means that the save was
      interrupted, or that a copy skipped it. `cp folder/*` skips a DCP checkpoint's .metadata, which is a dot file.
    advice: Look for the missing file at the source. If it was never written, go back to the previous checkpoint.

  checksum-mismatch:
    reported: true
    summary: Stored bytes differ from those that were saved.
    explanation: >
      The checksum that the writer, a seal, a manifest or a download recorded disagrees with the data, so at least one bit has
      changed since, on a disk, in memory or on the way.
      torch.load does not verify a file's own checksums and loads such a file without a word.
    false_alarms: >
      A change that was meant, where the old proof was left: a tool that patched the weights in place, a config that was
      edited in a sealed folder, or a model that was saved over a download.
    advice: Restore the file from another copy. If fresh copies fail too, check the storage and the machine that wrote them.

  unsafe-pickle:
    reported: true
    summary: Loading the file in Python would run a program.
    explanation: >
      A pickle can call any function as it loads, and this one imports something that starts processes, evaluates
      code, writes files or reaches the network. lens itself executes nothing. A file without this finding is not thereby safe.
    advice: Do not load it with weights_only=False. Get the weights as safetensors, or from a source that you trust.

  unread-tensor:
    reported: true
    severity: warning
    summary: No plugin can decode the tensor, so it was not checked.
    explanation: >
      Its encoding is unknown or past one of the limits. That says nothing against the tensor, but the checkpoint cannot
      pass, and the exit code is 2.
    advice: Add a plugin that decodes it, or leave it out on purpose with --exclude.

  undecoded-scheme:
    reported: true
    severity: info
    summary: A quantized weight is in a layout that no plugin decodes.
    explanation: >
      Its stored codes and scales were read and checked, but nothing says that they fit together. The layout is unknown,
      looks like another, or has parts of the wrong shape. `lens diff` and `lens quant` cannot compare it.
    advice: If the message names a wrong shape, quantize the model again. Otherwise add a scheme plugin that decodes it.

  unjoined-tensor:
    reported: true
    severity: info
    summary: Only the ranks' parts of a weight were checked.
    explanation: >
      The files do not say how the weight was cut, and lens does not guess. Each part was read and judged under its
      rank's name. Nothing shows that the parts fit together, and `lens diff` cannot compare them with a merged model.
    advice: Merge the files with the trainer's own converter, and check the result.

  empty-tensor:
    summary: A weight, or its optimizer state, has no values.
    explanation: >
      The weight has a zero in its shape, or is a meta tensor. DeepSpeed ZeRO-3 and FSDP leave such placeholders when a
      model is saved without first gathering its weights from all ranks.
    false_alarms: >
      A model_states file of a ZeRO-3 run that is named alone. An empty tensor
      for a parameter that the layer does not have, such as a bias, is a buffer and is not judged.
    advice: Gather the full state dict before saving. For ZeRO-3, check the folder that holds all ranks' files.
    match:
      - bucket: [kernel, bias, norm_scale, norm_shift, embedding, adapter]
      - {bucket: other, name: ["**weight", "**bias"]}
      - bucket: optimizer
    params: {may_be_empty: 0}
    overrides:
      - {match: {bucket: optimizer}, params: {may_be_empty: 1}}
    when: (numel == 0 && !may_be_empty) || (is_placeholder && (numel > 0 || !may_be_empty))
    message: saved as a placeholder, without any values
    group: true

  irregular-structure:
    reported: true
    severity: warning
    summary: A layer or an expert that the rest of the model implies is not there.
    explanation: >
      The layer numbers have a gap, a layer or an expert lacks tensors that most of its siblings have, a width differs
      from its siblings' for no reason, or a count differs from that of a config that does not prove the fault.
      An export that loses shards and rebuilds
      its index leaves this, as does saving one rank's part of a sharded weight. Only names and shapes are compared, so
      the rule also applies under --headers-only. Without config.json, the loss of the first or last layers goes unseen.
    false_alarms: >
      A layer that is a smaller version of its siblings by design, outside any regular pattern. Pruned models, a config
      that counts sublayers, and a pipeline stage or a renamed shard that is read alone.
    advice: Compare the list of tensors with the source's (lens diff --headers-only), and export again.

  missing-state:
    reported: true
    severity: warning
    summary: A finished save has lost a part of its training state.
    explanation: >
      The weights can be used, but training cannot go on as it was. Most trainers do not say so: without scheduler.pt,
      the Hugging Face Trainer starts its optimizer and its schedule anew. `lens resume` passes over such a save.
      A save with no training state at all is taken to hold only weights by design.
    advice: Copy the file from the source, or from the node that wrote it. Otherwise resume from the previous save.

  state-mismatch:
    reported: true
    summary: The parts of a training save do not belong together.
    explanation: >
      The optimizer, the scheduler or a rank's file is of another step, model or world size; a learning rate is not
      finite; or ranks differ in what they must share. A copy that ran during a save leaves this, as does a save into a
      used folder. Ranks that differ in one save have also drifted apart in training.
    false_alarms: >
      A scheduler that was replaced on purpose, or an optimizer that resets its own step counts. Weights that were
      changed in place between ZeRO's last step and the save. A buffer that each rank updates by itself.
    advice: Take all files from one and the same save. If they are, resume from the previous one.

  state-restarted:
    reported: true
    severity: warning
    summary: The optimizer began anew during the run.
    explanation: >
      It has taken fewer steps than the run, by more than a gradient scaler would have skipped. An earlier resume found
      no optimizer or scheduler, and went on without a word. The save will resume, but the run is not the planned one.
    false_alarms: A new optimizer for a new phase of training, and steps in which no weight had a gradient.
    advice: Look at the loss and the learning rate around that step. If they jumped, go back to a save before it.

  cloned-experts:
    reported: true
    summary: All the experts of every layer are equal
    explanation: >-
      A mixture of experts that was just made from a dense model starts so. A save that took one expert for all of them
      looks the same, and only the model's history tells the two apart.
    false_alarms: None in a model that has not been trained since its experts were made.
    advice: If this model was trained as a mixture, its experts were lost in saving. Go back to the ranks' files.
    severity: info
