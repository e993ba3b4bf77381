"""The upgrade run: release 0.1.0 fills a real Redis, and today's code takes over from it.

`run` stages it. `workload` has the jobs, and `programs` the processes that either release runs them in.
`reading` writes down what a client sees, and `checker` judges that and the calls that the targets got.
All of it keeps to the API that 0.1.0 documents, and `checker` imports nothing of the product.
"""
