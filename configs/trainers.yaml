# Will it resume? What each trainer writes, so that a save can be held to it.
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
