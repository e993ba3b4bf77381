"""The fault run: real nodes and a real Redis under injected faults, with every fire accounted for.

`run` stages it, with `workload` for the jobs, `fleet` for the processes and `faults` for what befalls them.
`checker` judges the `evidence` afterwards, asking `timeline` what each fault can explain. Those three import
nothing of the product.
"""
