"""The record of the task, which stands in for dropped turns and fills a handover's packet.

`facts` reads messages, `selection` chooses what fits, and neither needs a model.
"""
