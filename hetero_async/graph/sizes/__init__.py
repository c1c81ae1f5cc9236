"""One symbolic analysis: each tensor's sizes in terms of the inputs', and what each operator needs of them."""
