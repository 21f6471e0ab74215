"""The agents of Rao et al., "VCONF", ICAC 2009. docs/papers.md maps the paper to this code."""
