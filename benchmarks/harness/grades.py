"""The grades of a model's next step, and where a model's grades are kept."""

from harness import ROOT

KEPT_GRADES = ROOT / "benchmarks" / "next_step.json"
KEPT_USERS = ROOT / "benchmarks" / "memory_users_graded.json"
GRADES = {
    "same": "It is the real next step, in other words at most.",
    "as good": "It differs, but serves the user and the agent's rules at least as well.",
    "repeats": "It asks for, reads back or redoes what the run had, and the real step did not.",
    "wrong": "It misses the task, breaks a rule, makes up a value or cannot go on.",
}
PASSING = ("same", "as good")
