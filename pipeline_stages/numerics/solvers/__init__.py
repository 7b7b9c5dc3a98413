"""The three methods: normal equations, divide and conquer, and gradient descent.

`choice` picks one by width. The last two pose a `Problem`, and hand it to the one loop in `solve`.
"""
