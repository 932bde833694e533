"""What a network can model, worked out without torch.

`ranks`, `correlation` and `dense` each answer one kind of question, and `analysis` gathers the
answers for an architecture. The other modules are what they share.
"""
