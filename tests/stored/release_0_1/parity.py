from hatedebias import Method


class Parity(Method, name="parity"):
    "Give every group's harmless posts the same mean score."

    parity_weight: float = 1.0

    def flagged(self, out):
        return out.logits.softmax(-1)[:, 1]

    def losses(self, model, batch, out):
        harmless = (batch.label == 0) & (batch.group >= 0)
        same_attribute = (batch.task[:, None] == batch.task) & harmless
        same_group = (batch.group[:, None] == batch.group) & same_attribute

        def mean(values, among):
            return (values * among).sum(-1) / among.sum(-1).clamp(min=1)

        score = self.flagged(out)
        gaps = (mean(score, same_group) - mean(score, same_attribute)).abs()
        return {"parity": self.parity_weight * mean(gaps, harmless)}
