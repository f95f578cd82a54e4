version: 1
rules:
  attention-gain:
    summary: One layer's attention logits are far larger than those of the other layers
    params: {times: 10}
    when: logit_gain > times * role_median(logit_gain)
    message: "its logits have a gain of {logit_gain}, where other layers have {role_median(logit_gain)}"
    advice: Resume from an earlier save with a lower learning rate, or normalize the queries and keys.
