"""The record of tool calls: which wait, run or have ended, so that none runs twice."""
