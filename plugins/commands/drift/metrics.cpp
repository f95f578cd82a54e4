#include "metrics.hpp"

namespace lens::drift {

std::vector<MetricSpec> metric_specs() {
  return {
      {"model_rel_l2", "rel_l2 of all weights together"},
      {"error_count", "The errors that the later checkpoint has on its own", LENS_METRIC_COUNT},
      {"has_history", "1 if the model moved in an earlier step too, so that model_jump is defined"},
      {"jump", "The tensor's move over its usual one in earlier steps, allowing for the spacing of steps"},
      {"own_jump", "jump; 0 if the tensor did not move, or moved for the first time"},
      {"model_jump", "The median jump of the tensors that moved"},
      {"jump_over_model", "own_jump, divided by model_jump if that is above 1"},
      {"earlier_jump", "The tensor's largest jump in the three steps before, or 0"},
      {"earlier_model_jump", "The largest model_jump in the three steps before, or 0"},
      {"move_to_peers", "The tensor's move over the median of the same role in other layers"},
      {"move_to_model", "The tensor's move over the median of all other tensors that moved"},
      {"first_move_to_peers", "move_to_peers, if the tensor has peers and moved for the first time; else 0"},
      {"lead", "The smaller of move_to_model and, if the tensor has peers, move_to_peers"},
      {"moves_alone", "1 unless the tensor and at least two others moved, so that it has a lead"},
      {"relative_move", "diff_norm over the larger of base_norm and other_norm; 0 if both are 0"},
      {"is_damage", "1 if the later checkpoint has an error, and the move is mostly one spike or values set to 0"},
      {"still_steps", "At the first step of a stretch without change, its length; else 0", LENS_METRIC_COUNT},
      {"moves_again", "1 if that stretch ends before the run does"},
      {"move_in_resolutions", "In that stretch, the typical move over the spacing of this tensor's values"},
      {"coarse_changed_share", "In it, the largest share that changed of a tensor with values as widely spaced"},
      {"role_changed_share", "In it, the median share that changed of the same role in other layers"},
      {"is_module_moving", "1 if another tensor of the same module moved in it"},
      {"are_adapters_moving", "1 if an adapter moved in it"},
      {"typical_rel_l2", "The median rel_l2 of the matrices that moved, or 0"},
      {"typical_cosine", "The median |cosine| of the matrices, less what chance gives; 1 if none has a cosine"},
      {"norm_exploded", "1 if the typical matrix's norm at least tripled, and the loss did not fall"},
      {"model_pace", "The typical tensor's move over its median one in earlier steps, allowing for spacing; or 0"},
      {"suddenness", "The typical move over what is usual, going by earlier steps, the model's norm or the next step"},
      {"has_step_numbers", "1 if the step numbers of both checkpoints are known"},
      {"step_count", "The training steps from the earlier checkpoint to the later one"},
      {"earlier_step_count", "The steps that led to the earlier checkpoint from the one before it, or 0"},
      {"is_long_step", "1 after 1,000 steps and ten times all earlier ones, if the typical norm changed by over 10%"},
      {"loss_before", "The last loss logged up to the earlier checkpoint"},
      {"loss_after", "The loss logged with the later checkpoint; 1e300 if it is not finite"},
      {"loss_turned_non_finite", "1 if loss_before is finite and loss_after is not"},
      {"loss_doubled", "1 if the loss at least doubled, and rose by at least 0.5"},
      {"loss_exploded", "1 if the loss rose to 5 times its recent level, and at least 2 above it"},
      {"loss_recovered", "1 if the loss fell and stayed down, or a later checkpoint's is nearly back at loss_before"},
      {"follows_divergence", "1 if `diverged` is reported at the earlier checkpoint, or on the way to it"},
      {"is_model_still", "1 if all weights were compared, and not one value changed"},
  };
}

}  // namespace lens::drift
