# Will it resume? What each trainer writes, and the rules that hold a save to it.
# docs/resume.md explains the columns. A config's own `trainers` rows are tried before these.
version: 1
extends: []
analyzers: {training: {}}

trainers:
  - name: Hugging Face Trainer
    signs: [trainer_state.json, training_args.bin]
    state:
      - part: [optimizer.pt, optimizer.bin, optimizer_0, "optimizer_0_rank*", "*-optimizer.pt", "optimizer.pt_#*",
               "global_step*/*"]
      - {part: scheduler.pt, unless: "global_step*/*model_states.pt:lr_scheduler.*"}
      - part: [model.safetensors, "model-#-of-*", "pytorch_model*", "adapter_model.*", "*/*model.safetensors", "*/*model.bin"]
        if: optimizer.pt
      - {part: "trainer_state.json:global_step", if: optimizer.pt}
      - part: [rng_state.pth, "rng_state_#.pth"]
      - {part: "pytorch_model_fsdp*", if: [optimizer.bin, optimizer_0, "optimizer_0_rank*"]}
      - {part: latest, if: "global_step*"}
    last: trainer_state.json
    updates: "trainer_state.json:global_step"
    ranks: "training_args.bin:distributed_state.num_processes"
    one_node: "training_args.bin:save_on_each_node"
    checks: [scheduler, parameters]

  - name: accelerate
    signs: ["random_states_#.pkl", optimizer.bin]
    state:
      - part: [optimizer.bin, optimizer_0, "optimizer_0_rank*", "pytorch_model/*optim_states.pt",
               "pytorch_model/*model_states.pt:optimizer"]
      - part: "random_states_#.pkl"
    checks: parameters

  - name: DeepSpeed
    signs: "*mp_rank_00_model_states.pt"
    state:
      - part: ["*optim_states.pt", "*model_states.pt:optimizer"]
    pointer: latest
    updates: "*model_states.pt:global_steps"
    skipped: "*model_states.pt:skipped_steps"

  - name: Lightning
    signs: "*:pytorch-lightning_version"
    state:
      - part: ["*:optimizer_states.#", "*:optimizer_0"]
      # These two files belong to a folder, which has the optimizer elsewhere.
      - {part: "*:lr_schedulers", unless: ["meta.pt:epoch", "*:ds_version"]}
    step: "*:global_step"
    updates: "*:loops.fit_loop.epoch_loop.automatic_optimization.optim_progress.optimizer.step.total.completed"
    checks: parameters

  # Its folders, up to the moment when it has written meta.pt.
  - name: Lightning
    folder: "*.ckpt"
    signs: "*:optimizer_0"
    state:
      - part: "*:optimizer_0"
    last: meta.pt

  - name: Lightning
    folder: "*.ckpt"
    signs: checkpoint
    state:
      - part: checkpoint
    last: latest

  - name: Megatron-LM
    signs: ["mp_rank_*/model_optim_rng.pt", "*:*args.tensor_model_parallel_size"]
    state:
      - part: ["mp_rank_*/*:optimizer", "*:*optimizer"]
      - {part: "mp_rank_*/*:opt_param_scheduler", if: "mp_rank_*/*:opt_param_scheduler"}  # on all ranks or none
    pointer: latest_checkpointed_iteration.txt
    step: ["mp_rank_*/*:iteration", "*:*iteration"]
    numbered: "iter_#"

  - name: torchtitan
    signs: "*:train_state.step"
    state:
      - part: "*:optimizer"
    step: "*:train_state.step"
    numbered: "step-#"

  - name: verl
    folder: "global_step_#"
    signs: actor
    state:
      - part: ["actor/optim_world_size_*", actor/dist_ckpt]
      - {part: "actor/model_world_size_*", if: "actor/optim_world_size_*"}
      - {part: "actor/extra_state_world_size_*", if: "actor/optim_world_size_*"}
      - {part: ["critic/optim_world_size_*", critic/dist_ckpt], if: critic}
      - {part: "critic/model_world_size_*", if: "critic/optim_world_size_*"}
      - {part: "critic/extra_state_world_size_*", if: "critic/optim_world_size_*"}
      - part: data.pt
    pointer: latest_checkpointed_iteration.txt

rules:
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
