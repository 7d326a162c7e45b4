# The C meaning of the types in native.py.
ctypedef long long Int
ctypedef long long[::1] Ints
