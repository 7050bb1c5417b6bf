"""Street networks, which give the routes of trips and the noise of traffic."""
