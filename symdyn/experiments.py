"""Train real networks online on two groups, as the papers' figures beyond the theory do."""

from symdyn.papers.perceptron.network import Learner
from symdyn.papers.perceptron.tasks import labelled, teacher_mixture
from symdyn.papers.perceptron.training import crossings, train

__all__ = ["Learner", "crossings", "labelled", "teacher_mixture", "train"]
