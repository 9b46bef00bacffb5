"""Do connectomes tell two groups apart, which connections do it, and can that be believed?"""

__version__ = "0.3.0"
