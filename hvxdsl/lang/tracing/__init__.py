"""Recording a Python function as it runs, and catching the Python that a recording cannot follow."""
